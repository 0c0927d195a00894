"""Postbell watches mailboxes and delivers what happens there as events."""
