-- Replace a coalescing group's first members by the one event made of them.
-- Args: group, serial, members (how many), source, and the event as in commit_page.lua.
-- Result: `refused`: "changed" (try again later) or "known" (its event_id is taken).

local record = call('HGET', K.GROUPS, args.group)
local group = record and cjson.decode(record)
if not group or group.serial ~= args.serial
  or tonumber(call('ZSCORE', K.GROUPS_DUE, args.group)) > now
  or number_at(K.STORE, 'routes_revision') ~= args.routes_revision
then
  return {refused = 'changed'}
end
local events = given_events()
local hashes = mark_new(args.source, events)
if not events[1].is_new then return {refused = 'known'} end

for _, member in ipairs(call('LPOP', K.MEMBERS .. args.group, args.members)) do
  count_member(-#member - OVERHEAD)
end
if call('EXISTS', K.MEMBERS .. args.group) == 1 then
  schedule_group(args.group, open_group(group)) -- These came while the event was being made.
else
  call('HDEL', K.GROUPS, args.group)
  call('ZREM', K.GROUPS_DUE, args.group)
end
number_events(events)
store_events(args.source, 'new', events)
remember(args.source, hashes)
