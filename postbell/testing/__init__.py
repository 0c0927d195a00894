"""The test suites that every connector passes, for plug-ins too."""
