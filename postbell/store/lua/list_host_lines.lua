-- Result: `lines`, the keys of the lines in which sources wait for a host's limit.

local lines = {}
for _, host in ipairs(call('HKEYS', K.CROWDED_HOSTS)) do
  for _, use in ipairs({'poll', 'slow'}) do append(lines, host_key(host, 'line:' .. use)) end
end
return {lines = lines}
