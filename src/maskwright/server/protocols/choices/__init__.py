"""What chat and text completions share: both ask for `n` choices, and get a list of them."""
