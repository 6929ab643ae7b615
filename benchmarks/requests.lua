-- For wrk: post the lines of a file in turn, and count the tokens in the replies.
-- Arguments: the file, and a pattern that captures a reply's token count ("" counts each reply as one).
-- With a third, a 429 is no failure, and its connection then rests for so many milliseconds.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, microseconds; } timeval; int gettimeofday(timeval *, void *);")
local clock = ffi.new("timeval")
local function now()
  ffi.C.gettimeofday(clock, nil)
  return tonumber(clock.seconds) + tonumber(clock.microseconds) / 1e6
end

local only_thread
function setup(thread) only_thread = thread end

local requests, sent, pattern, began = {}, 0, "", nil
local rest, resting = nil, 0
tokens, failures, seconds = 0, 0, 0

function init(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
  end
  pattern, rest = arguments[2], tonumber(arguments[3])
  if rest and rest > 0 then
    delay = function() -- wrk calls this before each request, in the order of the replies
      if resting == 0 then return 0 end
      resting = resting - 1
      return rest
    end
  end
end

function request()
  sent = sent + 1
  if sent == 2 then began = now() end -- wrk calls this once before it starts
  return requests[sent % #requests + 1]
end

function response(status, headers, body)
  if status == 429 and rest then
    resting = resting + 1
  elseif status ~= 200 then
    failures = failures + 1
  elseif pattern == "" then
    tokens = tokens + 1
  else
    for count in body:gmatch(pattern) do tokens = tokens + tonumber(count) end
  end
  seconds = now() - (began or now()) -- work that is unfinished at the end does not count against a server
end

function done(summary, latency)
  io.write(string.format("RESULT %d %d %d %f %f %f\n", summary.requests, only_thread:get("tokens"),
    only_thread:get("failures"), only_thread:get("seconds"), latency:percentile(50) / 1e6, latency:percentile(99) / 1e6))
end
