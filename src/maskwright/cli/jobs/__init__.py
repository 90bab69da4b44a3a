"""What `run-batch` and `extract` share: sending many requests, taking the answers in order, and counting them."""
