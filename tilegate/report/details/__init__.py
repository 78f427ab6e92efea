"""What a job's pages show beyond its report. `capture` writes it once, and `archive` reads it with no compiler."""
