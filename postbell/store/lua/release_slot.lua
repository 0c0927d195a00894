-- Stop counting a connection, and wake whoever is next in line.
-- Args: slot.

local host = args.slot.limits.host
for _, part in ipairs({'all', args.slot.use}) do call('ZREM', host_key(host, part), args.slot.token) end
local limits = call('HGET', K.CROWDED_HOSTS, host)
if limits then wake_admitted(host, host_room(cjson.decode(limits))) end
