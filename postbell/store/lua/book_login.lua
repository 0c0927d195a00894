-- Count one more login at the earliest time that the limit allows, ahead of those in line.
-- Args: limits, token.  Result: `wait_ms` until that time.

local host, most = args.limits.host, args.limits.logins
local oldest = call('ZRANGE', host_key(host, 'logins'), -most, -most, 'WITHSCORES')[2]
local time = math.max(now, (oldest or 0) + LOGIN_PERIOD_MS)
count_login(host, args.token, time)
return {wait_ms = time - now}
