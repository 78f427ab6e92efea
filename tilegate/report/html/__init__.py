"""Web pages of a job and of the service. Nothing here needs a server, and only `details.capture` needs the compiler."""
