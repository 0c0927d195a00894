"""Microsoft 365 mail, through Graph."""
