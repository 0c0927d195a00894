"""OAuth2 with Google and Microsoft, for any source."""
