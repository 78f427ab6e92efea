"""`tilegate agent`: it runs beside a device and pulls work over HTTP, so it needs no open port and no database."""
