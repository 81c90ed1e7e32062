"""One module for each way an incident arises. `book` folds their repeats, links their frames and stores them."""
