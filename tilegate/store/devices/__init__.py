"""The lab: the runs that jobs ask of devices, and what readers may see of those devices."""
