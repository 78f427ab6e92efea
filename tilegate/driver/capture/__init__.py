"""Records what a job's pages show beyond its report: the IR after each pass, memory maps and schedules."""
