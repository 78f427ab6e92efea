"""A failure as one archive, which fails the same way on another machine."""
