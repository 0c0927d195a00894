-- Ask for a poll.
-- Args: name, manual (a person asks, so a back-off is cut short).

if args.manual then wake('source', args.name) else notify_source(args.name) end
