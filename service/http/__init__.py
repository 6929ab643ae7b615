"""HTTP's own concerns: connections, access, deadlines, JSON and events, and the statuses of errors."""
