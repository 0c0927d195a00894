-- Say how many kept connections each host should get back.
-- Args: host (absent: all).  Result: `shortages`, by host, where there is one.

local shortages = {}
for _, host in ipairs(args.host and {args.host} or call('HKEYS', K.CROWDED_HOSTS)) do
  local limits = cjson.decode(call('HGET', K.CROWDED_HOSTS, host) or 'false')
  local shortage = limits and host_shortage(limits, host_room(limits)) or 0
  if shortage > 0 then shortages[host] = shortage end
end
return {shortages = shortages}
