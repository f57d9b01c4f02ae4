;; A part of a component: the interfaces that Rust's standard library imports on wasm32-wasip2,
;; with some functions of each, and a probe that calls them.
(import "wasi:cli/environment@0.2.6" (instance $environment
  (export "get-environment" (func (result (list (tuple string string)))))))
(import "wasi:cli/exit@0.2.6" (instance $exit (export "exit" (func (param "status" (result))))))
(import "wasi:io/error@0.2.6" (instance $errors (export "error" (type (sub resource)))))
(alias export $errors "error" (type $io-error))
(import "wasi:io/poll@0.2.6" (instance
  (export "pollable" (type $pollable (sub resource)))
  (export "[method]pollable.block" (func (param "self" (borrow $pollable))))))
(import "wasi:io/streams@0.2.6" (instance $streams
  (export "error" (type $error (eq $io-error)))
  (export "input-stream" (type (sub resource)))
  (export "output-stream" (type $stream (sub resource)))
  (type $variant (variant (case "last-operation-failed" (own $error)) (case "closed")))
  (export "stream-error" (type $stream-error (eq $variant)))
  (export "[method]output-stream.blocking-write-and-flush"
    (func (param "self" (borrow $stream)) (param "contents" (list u8)) (result (result (error $stream-error)))))))
(alias export $streams "input-stream" (type $input))
(alias export $streams "output-stream" (type $output))
(import "wasi:cli/stdin@0.2.6" (instance
  (export "input-stream" (type $stream (eq $input)))
  (export "get-stdin" (func (result (own $stream))))))
(import "wasi:cli/stdout@0.2.6" (instance $stdout
  (export "output-stream" (type $stream (eq $output)))
  (export "get-stdout" (func (result (own $stream))))))
(import "wasi:cli/stderr@0.2.6" (instance
  (export "output-stream" (type $stream (eq $output)))
  (export "get-stderr" (func (result (own $stream))))))
(import "wasi:cli/terminal-input@0.2.6" (instance (export "terminal-input" (type (sub resource)))))
(import "wasi:cli/terminal-output@0.2.6" (instance (export "terminal-output" (type (sub resource)))))
(import "wasi:clocks/monotonic-clock@0.2.6" (instance $monotonic (export "now" (func (result u64)))))
(import "wasi:clocks/wall-clock@0.2.6" (instance $wall
  (type $record (record (field "seconds" u64) (field "nanoseconds" u32)))
  (export "datetime" (type $datetime (eq $record)))
  (export "now" (func (result $datetime)))))
(import "wasi:filesystem/types@0.2.6" (instance $files (export "descriptor" (type (sub resource)))))
(alias export $files "descriptor" (type $file))
(import "wasi:filesystem/preopens@0.2.6" (instance $preopens
  (export "descriptor" (type $descriptor (eq $file)))
  (export "get-directories" (func (result (list (tuple (own $descriptor) string)))))))
(import "wasi:random/insecure-seed@0.2.6" (instance $seed
  (export "insecure-seed" (func (result (tuple u64 u64))))))
(import "wasi:sockets/network@0.2.6" (instance $networks (export "network" (type (sub resource)))))
(alias export $networks "network" (type $net))
(import "wasi:sockets/instance-network@0.2.6" (instance $sockets
  (export "network" (type $network (eq $net)))
  (export "instance-network" (func (result (own $network))))))

(core module $scratch
  (memory (export "memory") 1)
  (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024)))
(core instance $scratch (instantiate $scratch))
(alias core export $scratch "memory" (core memory $pad))
(alias core export $scratch "realloc" (core func $pad-alloc))
(core func $get-environment (canon lower (func $environment "get-environment") (memory $pad) (realloc $pad-alloc)))
(core func $get-directories (canon lower (func $preopens "get-directories") (memory $pad) (realloc $pad-alloc)))
(core func $wall-now (canon lower (func $wall "now") (memory $pad)))
(core func $monotonic-now (canon lower (func $monotonic "now")))
(core func $insecure-seed (canon lower (func $seed "insecure-seed") (memory $pad)))
(core func $get-stdout (canon lower (func $stdout "get-stdout")))
(core func $write (canon lower (func $streams "[method]output-stream.blocking-write-and-flush") (memory $pad)))
(core func $instance-network (canon lower (func $sockets "instance-network")))
(core func $leave (canon lower (func $exit "exit")))

(core module $probe
  (import "" "memory" (memory 1))
  (import "" "environment" (func $environment (param i32)))
  (import "" "directories" (func $directories (param i32)))
  (import "" "wall" (func $wall (param i32)))
  (import "" "monotonic" (func $monotonic (result i64)))
  (import "" "seed" (func $seed (param i32)))
  (import "" "stdout" (func $stdout (result i32)))
  (import "" "write" (func $write (param i32 i32 i32 i32)))
  (import "" "network" (func $network (result i32)))
  (import "" "exit" (func $exit (param i32)))
  (data (i32.const 64) "no variables\0ano folders\0ano date\0ano clock\0ano entropy\0a")

  (func $print_if (param $true i32) (param $text i32) (param $length i32)
    (if (local.get $true) (then
      (call $write (call $stdout) (local.get $text) (local.get $length) (i32.const 32)))))
  (func (export "look") (param i32 i32)
    (call $environment (i32.const 0))
    (call $print_if (i32.eqz (i32.load (i32.const 4))) (i32.const 64) (i32.const 13))
    (call $directories (i32.const 0))
    (call $print_if (i32.eqz (i32.load (i32.const 4))) (i32.const 77) (i32.const 11))
    (call $wall (i32.const 0))
    (call $print_if (i64.eqz (i64.load (i32.const 0))) (i32.const 88) (i32.const 8))
    (call $print_if (i64.eqz (call $monotonic)) (i32.const 96) (i32.const 9))
    (call $seed (i32.const 0))
    (call $print_if (i64.eqz (i64.load (i32.const 0))) (i32.const 105) (i32.const 11)))
  (func (export "dial") (param i32 i32) (drop (call $network)))
  (func (export "exit") (param i32 i32) (call $exit (i32.const 0))))
(core instance $probe (instantiate $probe (with "" (instance
  (export "memory" (memory $pad))
  (export "environment" (func $get-environment)) (export "directories" (func $get-directories))
  (export "wall" (func $wall-now)) (export "monotonic" (func $monotonic-now))
  (export "seed" (func $insecure-seed)) (export "stdout" (func $get-stdout)) (export "write" (func $write))
  (export "network" (func $instance-network)) (export "exit" (func $leave))))))
