"""The engine and its guides in a child process, so that HTTP and the step loop do not share a GIL."""
