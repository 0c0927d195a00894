"""GoCardless Bank Account Data, once called Nordigen."""
