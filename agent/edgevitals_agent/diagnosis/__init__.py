"""Why a frame was slow. `case` gathers the evidence, each cause has a module, and `verdict` weighs what they find."""
