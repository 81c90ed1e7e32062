import sys

from edgevitals_agent.commands import main

sys.exit(main())
