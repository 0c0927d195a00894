-- Record that sources changed, for the watchers.
-- Args: names.

for _, name in ipairs(args.names) do record_change(name) end
