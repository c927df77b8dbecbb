"""The layout of the memory that a thread pool shares with its native driver."""

# What threads write lies this far apart, since some CPUs fetch two cache lines at once.
LINE = 128
# The lines of a pool's state: its settings, the job, a count, and a queue for each thread.
SETTINGS, JOB, UNFINISHED, QUEUES = range(4)
