"""Jobs: what they ask for, their admission, their state machine, their batches, and reading them back."""
