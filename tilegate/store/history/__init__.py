"""History: ended jobs in the order of their commits, and the questions that it answers."""
