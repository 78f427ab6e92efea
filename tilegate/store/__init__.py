"""What the service keeps: tables, the job state machine and blobs."""
