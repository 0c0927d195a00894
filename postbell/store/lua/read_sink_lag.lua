-- How far behind the sinks are.
-- Args: most (refs to look at in each of a sink's sets).
-- Result: `sinks`: for each with a backlog, the age in ms of its oldest undelivered event.

-- Flows take turns, so the oldest ref of each is near the front.
local function oldest_id(sink)
  local oldest = math.huge
  for _, set in ipairs({K.READY, K.SUSPECT, K.RETRYING}) do
    for _, ref in ipairs(call('ZRANGE', set .. sink, 0, args.most - 1)) do
      oldest = math.min(oldest, tonumber(string.match(ref, '^%d+')))
    end
  end
  return oldest < math.huge and digits(oldest)
end

local sinks = {}
for _, sink in ipairs(call('SMEMBERS', K.NAMES .. 'sink')) do
  local id = oldest_id(sink)
  local entry = id and log_entry(id)
  if entry then sinks[sink] = now - entry.time end
end
return {sinks = sinks}
