-- Ask for polls.
-- Args: names, manual (a person asks, so a back-off is cut short).

for _, name in ipairs(args.names) do
  if args.manual then wake('source', name) else notify_source(name) end
end
