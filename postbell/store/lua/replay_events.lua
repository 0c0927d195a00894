-- Queue stored events for a sink again, as far as max_backlog and retention have kept them.
-- Args: sink, events ({id, size, entity, receipt, type} each).  Result: `replayed`.

local events = {}
for _, event in ipairs(args.events) do
  if call('HEXISTS', K.EVENTS, event.id) == 1 then append(events, event) end
end
requeue(args.sink, events, 'replayed')
return {replayed = #events}
