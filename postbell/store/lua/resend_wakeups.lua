-- Send lost wake-ups again, unless their job has started or another beat was quicker.
-- Args: kind, queue, lost ([name, time sent] pairs).

for _, wakeup in ipairs(args.lost) do
  local name, sent = unpack(wakeup)
  if tonumber(call('ZSCORE', K.WAITING .. args.queue, name)) == sent then
    call('ZREM', K.WAITING .. args.queue, name)
    wake(args.kind, name)
  end
end
