-- Trim history, and poll the paused sources that have room again.
-- Args: most (of each).  Result: `more` history to trim, `owed_bytes`, `max_backlog`.

local trimmed = trim_history(args.most)
local limit = number_at(K.STORE, 'max_backlog')
if call('EXISTS', K.ROUTES) == 1 then
  local paused = call('HRANDFIELD', K.PAUSED, args.most, 'WITHVALUES')
  for i = 1, #paused, 2 do
    local room = cjson.decode(paused[i + 1])
    local sinks = {}
    for _, sink in ipairs(room.sinks) do
      if call('HEXISTS', K.ROUTES, sink) == 1 then append(sinks, sink) end
    end
    -- The extra tenth keeps a source from pausing again after every page.
    if not full_sink(sinks, room.bytes + limit / 10) then
      call('HDEL', K.PAUSED, paused[i])
      wake('source', paused[i])
    end
  end
end
return {
  more = trimmed == args.most,
  owed_bytes = number_at(K.STORE, 'owed_bytes'),
  max_backlog = limit,
}
