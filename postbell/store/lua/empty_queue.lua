-- Take some events out of a removed sink's queue, for another sink or for good.
-- Args: sink, heir (optional), most.  Result: `taken`; fewer than `most` once it is empty.

local sink, events = args.sink, {}
if not call('HGET', K.SINK .. sink, 'removed') then return {taken = 0} end
while #events < args.most do
  -- An entity's dead letters are older than the rest of its events.
  local ref = call('ZRANGE', K.DEAD .. sink, 0, 0)[1]
    or call('ZRANGE', K.RETRYING .. sink, 0, 0)[1]
    or call('ZRANGE', K.SUSPECT .. sink, 0, 0)[1]
    or call('ZRANGE', K.READY .. sink, 0, 0)[1]
  if not ref then break end
  append(events, discard(sink, ref))
end
if args.heir then requeue(args.heir, events, 'replayed') end
return {taken = #events}
