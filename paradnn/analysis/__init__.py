"""From records to a table, and from that table to others. Nothing here draws or measures."""
