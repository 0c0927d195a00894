-- Count a new connection to a host and its login, if the limits and those who came first allow it.
-- Args: slot (limits, use, token), source, lease_ms.
-- Result: `taken`. If not, a poll is now in line; a listener is told whether room is made `soon`.

local slot, name = args.slot, args.source
local limits, host = slot.limits, slot.limits.host
local room, taken, soon = host_room(limits), false, false
if slot.use == 'listen' then
  local within_share = room.listen > 0 and room.logins > (limits.logins or 0) / 4
  taken = within_share and room.poll > room.waiting
  soon = within_share and not taken and room.waiting == 0
  if soon then call('SET', host_key(host, 'listener-waits'), 1, 'PX', 2000) end
else
  local job, line = K.SOURCE .. name, host_key(host, 'line:' .. slot.use)
  if not call('ZSCORE', line, name) then
    leave_line(call('HGET', job, 'line') or host, name)
    call('ZADD', line, clock[1] * 1e6 + clock[2], name)
    call('HSET', job, 'line', host)
  end
  for _, first in ipairs(admitted(host, room)) do taken = taken or first == name end
  if taken then leave_line(host, name) end
end
if taken then
  hold_slot(slot, args.lease_ms)
  if limits.logins then count_login(host, slot.token, now) end
elseif soon or slot.use ~= 'listen' then
  call('HSET', K.CROWDED_HOSTS, host, cjson.encode(limits))
end
return {taken = taken, soon = soon}
