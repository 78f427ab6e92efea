"""A job's web pages, from its report and its details. Nothing here needs a server or the compiler."""
