-- What the sources of config files and those added at run time have in common.

local function enrol_source(name)
  if call('SADD', K.NAMES .. 'source', name) == 0 then return end
  local id = call('HINCRBY', K.STORE, 'last_source_id', 1)
  call('HSET', K.SOURCE .. name, 'state', 'starting', 'id', id)
end

-- A process that falls further behind than the record reaches reads everything again.
local function record_change(name)
  call('XADD', K.SOURCE_CHANGES, 'MAXLEN', '~', '1000', '*', 'name', name)
end
