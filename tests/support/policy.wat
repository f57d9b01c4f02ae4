(component
  (import "leasehold:policy/host@1.0.0" (instance $host (export "log" (func (param "line" string)))))

  (core module $heap (memory (export "memory") 1))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (core func $log (canon lower (func $host "log") (memory $memory)))

  (core module $code
    (import "heap" "memory" (memory 1))
    (import "host" "log" (func $log (param i32 i32)))
    (data (i32.const 16) "test{}on a whim")
    ;; A description: three times "test", then "{}".
    (data (i32.const 64) "\10\00\00\00\04\00\00\00\10\00\00\00\04\00\00\00\10\00\00\00\04\00\00\00\14\00\00\00\02\00\00\00")
    ;; One reason: "on a whim".
    (data (i32.const 96) "\16\00\00\00\09\00\00\00")
    (global $free (mut i32) (i32.const 1024))
    (global $moves (mut i32) (i32.const 0))
    (global $count (mut i32) (i32.const 0))

    (func $alloc (param $size i32) (result i32)
      (global.get $free)
      (global.set $free (i32.and (i32.add (global.get $free) (i32.add (local.get $size) (i32.const 7))) (i32.const -8)))
      (drop (memory.grow (i32.sub (i32.add (i32.shr_u (global.get $free) (i32.const 16)) (i32.const 1)) (memory.size)))))
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (call $alloc (local.get 3)))
    (func $recurse (call $recurse) (call $recurse))
    (func $add_move (param $lease i32) (param $to i32) (local $at i32)
      (local.set $at (i32.add (global.get $moves) (i32.mul (global.get $count) (i32.const 12))))
      (i32.store (local.get $at) (local.get $lease))
      (i32.store offset=4 (local.get $at) (local.get $to))
      (global.set $count (i32.add (global.get $count) (i32.const 1))))

    (func (export "describe") (result i32) (i32.const 64))
    (func (export "validate") (param i32 i32) (result i32) (i32.const 128))
    ;; In a snapshot, the number of workers is at 4, that of leases at 12, the length of the
    ;; settings at 44, and the seed at 48.
    (func (export "plan") (param $fleet i32) (result i32) (local $i i32) (local $at i32)
      (global.set $moves (call $alloc (i32.const 24000)))
      (if (i32.gt_u (i32.load offset=44 (local.get $fleet)) (i32.const 2)) (then
        ;; MISDEED
      ))
      (i32.store (i32.const 164) (global.get $moves))
      (i32.store (i32.const 168) (global.get $count))
      (i32.store (i32.const 172) (i32.const 96))
      (i32.store (i32.const 176) (i32.const 1))
      (i32.const 160)))
  (core instance $code (instantiate $code
    (with "heap" (instance $heap))
    (with "host" (instance (export "log" (func $log))))))
  (alias core export $code "realloc" (core func $realloc))

  (type $label (record (field "name" string) (field "value" string)))
  (type $metric (record (field "name" string) (field "value" f64) (field "age-ms" u64)))
  (type $worker (record (field "id" string) (field "name" string) (field "labels" (list $label))
    (field "capacity" f64) (field "max-leases" u32) (field "metrics" (list $metric)) (field "age-ms" u64)))
  (type $lease (record (field "key" string) (field "label-set" u32) (field "load" (option f64))
    (field "holder" (option u32)) (field "held-ms" u64) (field "movable" bool)))
  (type $lease-metric (record (field "name" string) (field "values" (list f64))))
  (type $snapshot (record (field "workers" (list $worker)) (field "leases" (list $lease))
    (field "label-sets" (list (list $label))) (field "lease-metrics" (list $lease-metric))
    (field "labels" (list $label)) (field "settings" string) (field "seed" u64) (field "now-ms" u64)
    (field "budget" u32) (field "state" (list u8))))
  (type $move (record (field "lease" u32) (field "to" u32) (field "reason" u32)))
  (type $decision (record (field "moves" (list $move)) (field "reasons" (list string)) (field "state" (list u8))))
  (type $description (record (field "name" string) (field "version" string) (field "summary" string)
    (field "default-settings" string)))

  (func $describe (result $description) (canon lift (core func $code "describe") (memory $memory)))
  (func $validate (param "settings" string) (result (result (error string)))
    (canon lift (core func $code "validate") (memory $memory) (realloc $realloc)))
  (func $plan (param "fleet" $snapshot) (result (result $decision (error string)))
    (canon lift (core func $code "plan") (memory $memory) (realloc $realloc)))
  (instance $planner
    (export "label" (type $label)) (export "metric" (type $metric)) (export "worker" (type $worker))
    (export "lease" (type $lease)) (export "lease-metric" (type $lease-metric))
    (export "snapshot" (type $snapshot)) (export "move" (type $move)) (export "decision" (type $decision))
    (export "description" (type $description))
    (export "describe" (func $describe)) (export "validate" (func $validate)) (export "plan" (func $plan)))
  (export "leasehold:policy/planner@1.0.0" (instance $planner)))
