;; The benchmark's middleware for Extism, doing the least that its interface allows: the unchanged
;; case never reads its input, and the other works on eight bytes at a time without a copy.
(module
  (import "extism:host/env" "input_length" (func $length (result i64)))
  (import "extism:host/env" "input_load_u64" (func $load (param i64) (result i64)))
  (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
  (import "extism:host/env" "store_u64" (func $store (param i64 i64)))
  (import "extism:host/env" "output_set" (func $output (param i64 i64)))

  (func (export "unchanged") (result i32) (i32.const 0))

  ;; The input is lower-case ASCII, and a multiple of eight bytes long.
  (func (export "transformed") (result i32) (local $size i64) (local $out i64) (local $at i64)
    (local.set $out (call $alloc (local.tee $size (call $length))))
    (loop $next
      (call $store
        (i64.add (local.get $out) (local.get $at))
        (i64.and (call $load (local.get $at)) (i64.const 0xdfdfdfdfdfdfdfdf)))
      (br_if $next (i64.lt_u (local.tee $at (i64.add (local.get $at) (i64.const 8))) (local.get $size))))
    (call $output (local.get $out) (local.get $size))
    (i32.const 0)))
