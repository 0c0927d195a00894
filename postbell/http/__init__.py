"""HTTP: requests to other services, and the tokens and signatures that requests carry."""
