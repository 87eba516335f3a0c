"""What `dendritic-check` tries on this machine. It needs no data and no network."""
