; Runs a program's calls, alone or on a pool. `native/image.py` describes the tables, and
; `native/pool_state.py` the pool's state.
;
; The leader deals each stage's tasks into a queue for each thread. A thread empties its own queue
; from the front, and then the others' from the back. The leader waits only for tasks that have
; begun, so a worker that gets no core costs nothing.

%Job = type { ptr, ptr, i64 }       ; tasks, stages, whether to flush to zero
%Call = type { ptr, ptr, i64, i64 } ; kernel, pointers, first unit, one past the last
%Settings = type { i64, ptr }       ; threads, the system's function that gives up the core
; A queue is one word: its first task in the low half, and one past its last in the high half.

attributes #0 = { nounwind noredzone }

define $system void @run_alone(ptr %job) #0 {
  %mode = call i64 @enter(ptr %job)
  call void @each_stage(ptr null, ptr %job)
  call i64 @swap_mode(i64 %mode)
  ret void
}

define $system void @lead(ptr %pool, ptr %job) #0 {
  %current = getelementptr $line, ptr %pool, i64 $job
  store atomic ptr %job, ptr %current release, align 8
  %mode = call i64 @enter(ptr %job)
  call void @each_stage(ptr %pool, ptr %job)
  call i64 @swap_mode(i64 %mode)
  store atomic ptr null, ptr %current release, align 8
  ret void
}

; Returns once it has found no work for 0.4 ms, and no job is running.
define $system void @follow(ptr %pool, i64 %thread) #0 {
start:
  %queue = call ptr @queue(ptr %pool, i64 %thread)
  %current = getelementptr $line, ptr %pool, i64 $job
  br label %rest
rest:
  %since = call i64 @nanoseconds()
  br label %look
look:
  %idle = phi i64 [0, %rest], [%longer, %wait]
  %word = load atomic i64, ptr %queue monotonic, align 8
  %is_empty = call i1 @is_empty(i64 %word)
  br i1 %is_empty, label %wait, label %work
work:
  call void @work(ptr %pool, i64 %thread)
  br label %rest
wait:
  %longer = call i64 @wait(ptr %pool, i64 %idle)
  %job = load atomic ptr, ptr %current monotonic, align 8
  %is_over = icmp eq ptr %job, null
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %is_late = icmp ugt i64 %waited, 400000
  %leaves = and i1 %is_over, %is_late
  br i1 %leaves, label %done, label %look
done:
  ret void
}

; Sets the job's floating-point mode, and returns the one before.
define internal i64 @enter(ptr %job) #0 {
  %field = getelementptr %Job, ptr %job, i64 0, i32 2
  %flag = load i64, ptr %field
  %flushes = icmp ne i64 %flag, 0
  %mode = select i1 %flushes, i64 $flushing, i64 $plain
  %before = call i64 @swap_mode(i64 %mode)
  ret i64 %before
}

define internal void @each_stage(ptr %pool, ptr %job) #0 {
start:
  %field = getelementptr %Job, ptr %job, i64 0, i32 1
  %stages = load ptr, ptr %field
  %has_no_pool = icmp eq ptr %pool, null
  br label %stage
stage:
  %at = phi ptr [%stages, %start], [%next, %alone], [%next, %together]
  %next = getelementptr i64, ptr %at, i64 1
  %first = load i64, ptr %at
  %last = load i64, ptr %next
  %count = sub i64 %last, %first
  %is_end = icmp eq i64 %count, 0
  br i1 %is_end, label %done, label %choose
choose:
  %is_single = icmp eq i64 %count, 1
  %is_alone = or i1 %is_single, %has_no_pool
  br i1 %is_alone, label %alone, label %together
alone:
  call void @run(ptr %job, i64 %first, i64 %last, i64 0)
  br label %stage
together:
  call void @share(ptr %pool, i64 %first, i64 %count)
  br label %stage
done:
  ret void
}

; Makes the calls of the tasks from `first` up to `last`.
define internal void @run(ptr %job, i64 %first, i64 %last, i64 %thread) #0 {
start:
  %tasks = load ptr, ptr %job
  %from = getelementptr ptr, ptr %tasks, i64 %first
  %to = getelementptr ptr, ptr %tasks, i64 %last
  %begin = load ptr, ptr %from
  %end = load ptr, ptr %to
  br label %test
test:
  %at = phi ptr [%begin, %start], [%next, %make]
  %is_end = icmp eq ptr %at, %end
  br i1 %is_end, label %done, label %make
make:
  %call = load %Call, ptr %at
  %kernel = extractvalue %Call %call, 0
  %pointers = extractvalue %Call %call, 1
  %first_unit = extractvalue %Call %call, 2
  %last_unit = extractvalue %Call %call, 3
  call void %kernel(ptr %pointers, i64 %first_unit, i64 %last_unit, i64 %thread)
  %next = getelementptr %Call, ptr %at, i64 1
  br label %test
done:
  ret void
}

; Deals out a stage, joins in, and waits for the rest. The leader's own queue is filled last.
define internal void @share(ptr %pool, i64 %first, i64 %count) #0 {
start:
  %threads = load i64, ptr %pool
  %unfinished = getelementptr $line, ptr %pool, i64 $unfinished
  store atomic i64 %count, ptr %unfinished monotonic, align 8
  %last = add i64 %first, %count
  br label %deal
deal:
  %left = phi i64 [%threads, %start], [%thread, %deal]
  %end = phi i64 [%last, %start], [%begin, %deal]
  %rest = sub i64 %end, %first
  %part = udiv i64 %rest, %left
  %begin = sub i64 %end, %part
  %high = shl i64 %end, 32
  %word = or i64 %high, %begin
  %thread = sub i64 %left, 1
  %queue = call ptr @queue(ptr %pool, i64 %thread)
  store atomic i64 %word, ptr %queue release, align 8
  %is_dealt = icmp eq i64 %thread, 0
  br i1 %is_dealt, label %join, label %deal
join:
  call void @work(ptr %pool, i64 0)
  br label %look
look:
  %idle = phi i64 [0, %join], [%longer, %wait]
  %running = load atomic i64, ptr %unfinished acquire, align 8
  %is_over = icmp eq i64 %running, 0
  br i1 %is_over, label %done, label %wait
wait:
  %longer = call i64 @wait(ptr %pool, i64 %idle)
  br label %look
done:
  ret void
}

; Runs tasks until none is left. A thread reads the job only while it holds a task that it has not
; reported, since until then the job cannot end.
define internal void @work(ptr %pool, i64 %thread) #0 {
start:
  %current = getelementptr $line, ptr %pool, i64 $job
  %unfinished = getelementptr $line, ptr %pool, i64 $unfinished
  %first = call i64 @find(ptr %pool, i64 %thread)
  %is_late = icmp slt i64 %first, 0
  br i1 %is_late, label %done, label %begin
begin:
  %job = load atomic ptr, ptr %current acquire, align 8
  %mode = call i64 @enter(ptr %job)
  br label %next
next:
  %task = phi i64 [%first, %begin], [%found, %next]
  %before = phi i64 [0, %begin], [%finished, %next]
  %after = add i64 %task, 1
  call void @run(ptr %job, i64 %task, i64 %after, i64 %thread)
  %finished = add i64 %before, 1
  %found = call i64 @find(ptr %pool, i64 %thread)
  %is_last = icmp slt i64 %found, 0
  br i1 %is_last, label %report, label %next
report:
  atomicrmw sub ptr %unfinished, i64 %finished release
  call i64 @swap_mode(i64 %mode)
  br label %done
done:
  ret void
}

; Takes a task out of some queue. -1 if they are all empty.
define internal i64 @find(ptr %pool, i64 %thread) #0 {
start:
  %threads = load i64, ptr %pool
  br label %look
look:
  %owner = phi i64 [%thread, %start], [%owner, %take], [%neighbour, %move_on]
  %queue = call ptr @queue(ptr %pool, i64 %owner)
  %word = load atomic i64, ptr %queue monotonic, align 8
  %is_empty = call i1 @is_empty(i64 %word)
  br i1 %is_empty, label %move_on, label %take
take:
  %is_own = icmp eq i64 %owner, %thread
  %change = select i1 %is_own, i64 1, i64 -4294967296
  %rest = add i64 %word, %change
  %swap = cmpxchg ptr %queue, i64 %word, i64 %rest acquire monotonic
  %is_taken = extractvalue { i64, i1 } %swap, 1
  br i1 %is_taken, label %taken, label %look
taken:
  %front = and i64 %word, u0xFFFFFFFF
  %back = lshr i64 %rest, 32
  %task = select i1 %is_own, i64 %front, i64 %back
  ret i64 %task
move_on:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %neighbour, %thread
  br i1 %is_round, label %none, label %look
none:
  ret i64 -1
}

define internal ptr @queue(ptr %pool, i64 %thread) #0 {
  %number = add i64 %thread, $queues
  %queue = getelementptr $line, ptr %pool, i64 %number
  ret ptr %queue
}

define internal i1 @is_empty(i64 %word) #0 {
  %first = and i64 %word, u0xFFFFFFFF
  %last = lshr i64 %word, 32
  %is_empty = icmp eq i64 %first, %last
  ret i1 %is_empty
}

; One turn of waiting, after `idle` others. Soon it offers the core, which the thread that it is
; waiting for may need.
define internal i64 @wait(ptr %pool, i64 %idle) #0 {
  %longer = add i64 %idle, 1
  %is_early = icmp ult i64 %idle, 500
  br i1 %is_early, label %spin, label %offer
spin:
  call void @relax()
  ret i64 %longer
offer:
  %field = getelementptr %Settings, ptr %pool, i64 0, i32 1
  %yield = load ptr, ptr %field
  call $system i32 %yield()
  ret i64 %longer
}
