# Recorded from the attacher with its default timing by: cargo test --test e2e -- --ignored incidents::record
rule_files: [alerts.yaml]
tests:
  - name: None
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="dd35748df.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0x25
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_oldest_pending_info{node_name="s91b04a07-bad-6",operation="attach",volume="s91b04a07-new-bad-6"}'
        values: 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 2 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="dd35748df.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="dd35748df.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 14 19 22 25 28 31 34 37 40 43 46 49 52 55 58 61 64 67 70 73 76 79 82 85 88 91
      - series: 'csi_sidecar_operations_seconds_count{driver_name="dd35748df.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="dd35748df.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="dd35748df.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: []
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: []
  - name: RevokedCredentials
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d0e51d7d1.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 6 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_node_failing_seconds{node_name="s2e7a5700-bad-0",others_succeed="false"}'
        values: 5 35 65 95 125 155 185 215 245 275 305 335 365 395 425 455 485 515 545 575 605 635 665 695 725 755
      - series: 'csi_attacher_node_failing_seconds{node_name="s2e7a5700-bad-1",others_succeed="false"}'
        values: 3 33 63 93 123 153 183 213 243 273 303 333 363 393 423 453 483 513 543 573 603 633 663 693 723 753
      - series: 'csi_attacher_node_failing_seconds{node_name="s2e7a5700-bad-2",others_succeed="false"}'
        values: 3 33 63 93 123 153 183 213 243 273 303 333 363 393 423 453 483 513 543 573 603 633 663 693 723 753
      - series: 'csi_attacher_node_failing_seconds{node_name="s2e7a5700-bad-3",others_succeed="false"}'
        values: 3 32 62 92 122 152 182 212 242 272 302 332 362 392 422 452 482 512 543 572 602 632 662 692 722 752
      - series: 'csi_attacher_node_failing_seconds{node_name="s2e7a5700-bad-4",others_succeed="false"}'
        values: 2 32 62 92 122 152 182 212 242 272 302 332 362 392 422 452 482 512 542 572 602 632 662 692 722 752
      - series: 'csi_attacher_oldest_pending_info{node_name="s2e7a5700-bad-0",operation="attach",volume="s2e7a5700-new-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_info{node_name="s2e7a5700-bad-0",operation="detach",volume="s2e7a5700-old-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 6 35 65 95 125 155 185 215 245 275 305 335 365 395 425 455 485 515 545 575 605 635 665 695 725 755
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 7 36 66 96 126 156 186 216 246 276 306 336 366 396 426 456 486 516 546 576 606 636 666 696 726 756
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 8 11 14 17 20 23 26 29 32 35 38 41 44 47 50 53 56 59 62 65 68 71 74 77 80 83
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="PermissionDenied",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 11 59 84 111 135 161 187 211 237 265 293 323 350 374 401 432 461 490 517 553 584 609 642 674 703 736
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d0e51d7d1.csi.example.com",grpc_status_code="PermissionDenied",method_name="/csi.v1.Controller/ControllerUnpublishVolume"}'
        values: 2 5 7 8 8 8 9 9 9 9 9 9 9 10 10 10 10 10 10 10 10 10 10 11 11 11
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherDriverErrors"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherDriverErrors"}', value: 1 }]
  - name: FullNodeInQuietCluster
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d38bf6a5c.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_node_failing_seconds{node_name="s5b1f1d66-bad-0",others_succeed="false"}'
        values: _ 29 59 89 119 149 179 209 239 269 299 329 359 389 419 449 479 509 539 569 599 629 659 689 719 749
      - series: 'csi_attacher_oldest_pending_info{node_name="s5b1f1d66-bad-0",operation="attach",volume="s5b1f1d66-new-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 1 31 61 91 121 151 181 211 241 271 301 331 361 391 421 451 481 511 541 571 601 631 661 691 721 751
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 1x25
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d38bf6a5c.csi.example.com",grpc_status_code="ResourceExhausted",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: _ 5 6 7 7 7 8 8 8 8 9 9 9 9 9 10 10 10 10 10 10 10 10 10 10 11
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherAttachStuck"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherAttachStuck"}', value: 1 }]
  - name: FullNodeInBusyCluster
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d2a457147.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0 1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0 0 0 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_node_failing_seconds{node_name="s08a79e22-bad-0",others_succeed="false"}'
        values: _ 29 59 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s08a79e22-bad-0",others_succeed="true"}'
        values: _ _ _ 89 119 149 179 209 239 269 299 329 359 389 419 449 479 509 539 569 599 629 659 689 719 749
      - series: 'csi_attacher_oldest_pending_info{node_name="s08a79e22-bad-0",operation="attach",volume="s08a79e22-new-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 0 30 60 90 120 150 180 210 240 270 300 330 360 390 420 450 480 510 540 570 600 630 660 690 720 750
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 1x25
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8 11 14 17 20 23 26 29 32 35 38 41 44 47 50 53 56 59 62 65 68 71 74 77 80 83
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d2a457147.csi.example.com",grpc_status_code="ResourceExhausted",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: _ 5 6 7 7 8 8 9 9 9 9 9 9 9 9 9 9 10 10 10 10 10 10 10 10 10
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherNodeFailing"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherNodeFailing"}', value: 1 }]
  - name: DeadZone
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d534058cf.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0 8 8 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0 0 0 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-0",others_succeed="false"}'
        values: _ 19 49 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-0",others_succeed="true"}'
        values: _ _ _ 79 109 139 169 199 229 259 289 319 349 379 409 439 469 499 529 559 589 619 649 679 709 739
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-1",others_succeed="false"}'
        values: _ 19 49 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-1",others_succeed="true"}'
        values: _ _ _ 79 109 139 169 199 229 259 289 319 349 379 409 439 469 499 529 559 589 619 649 679 709 739
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-2",others_succeed="false"}'
        values: _ 18 48 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-2",others_succeed="true"}'
        values: _ _ _ 78 108 138 168 198 228 258 288 318 348 378 408 438 468 498 528 558 588 618 648 678 708 738
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-3",others_succeed="false"}'
        values: _ 17 47 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-3",others_succeed="true"}'
        values: _ _ _ 77 107 137 167 197 227 257 287 317 347 377 407 437 467 497 527 557 587 617 647 677 707 737
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-4",others_succeed="false"}'
        values: _ 17 46 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_node_failing_seconds{node_name="s239303a3-bad-4",others_succeed="true"}'
        values: _ _ _ 76 106 136 166 196 226 256 286 316 346 376 406 437 466 496 526 556 586 616 646 676 706 736
      - series: 'csi_attacher_oldest_pending_info{node_name="s239303a3-bad-0",operation="attach",volume="s239303a3-new-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 6 36 66 96 126 156 186 216 246 276 306 336 366 396 426 456 486 516 546 576 606 636 666 696 726 756
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 8 9 8 8
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="DeadlineExceeded",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: _ 13 24 39 45 48 54 56 60 63 64 64 68 68 71 72 72 72 72 72 73 75 75 78 80 80
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8 11 14 17 20 23 26 29 32 35 38 41 44 47 50 53 56 59 62 65 68 71 74 77 79 82
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d534058cf.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherManyNodesHanging"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherManyNodesHanging"}', value: 1 }]
  - name: DriverGone
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 0x25
      - series: 'csi_attacher_driver_info{driver_name="d6ec20f76.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0x25
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_oldest_pending_info{node_name="s40716583-bad-0",operation="attach",volume="s40716583-new-bad-0"}'
        values: 1x25
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 5 35 65 95 125 155 185 215 245 275 305 335 365 395 425 455 485 515 545 575 605 635 665 695 725 755
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 8 11 14 17 20 23 26 29 32 35 38 41 44 47 50 53 56 59 62 65 68 71 74 77 80 83
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d6ec20f76.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d6ec20f76.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d6ec20f76.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d6ec20f76.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d6ec20f76.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'leader_election_master_status{name=""}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherDriverUnreachable"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherDriverUnreachable"}', value: 1 }]
  - name: TooFewWorkers
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d9614d4d3.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0x25
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0x25
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-bad-0",operation="attach",volume="s59924675-new-bad-0"}'
        values: 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-bad-2",operation="attach",volume="s59924675-new-bad-2"}'
        values: _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-bad-4",operation="attach",volume="s59924675-new-bad-4"}'
        values: _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-bad-6",operation="attach",volume="s59924675-new-bad-6"}'
        values: _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-0"}'
        values: _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-11"}'
        values: _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-13"}'
        values: _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-15"}'
        values: _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-17"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-19"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-2"}'
        values: _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-21"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-23"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-25"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-27"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-29"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-31"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-33"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-36"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-38"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-40"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-42"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1 stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-44"}'
        values: _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 1
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-5"}'
        values: _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-7"}'
        values: _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_info{node_name="s59924675-good",operation="attach",volume="s59924675-churn-9"}'
        values: _ _ _ _ _ _ _ _ 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 7 35 63 92 121 130 130 140 150 160 170 179 189 199 209 219 228 237 247 257 266 266 276 286 295 305
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 8 9 10 11 12 13 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 27 28 29 30 31
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d9614d4d3.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d9614d4d3.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 8 10 12 14 16 18 21 23 25 27 29 31 33 35 37 39 41 43 45 47 49 52 54 56 58 60
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d9614d4d3.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d9614d4d3.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d9614d4d3.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 7 10 13 16 19 21 22 23 25 26 28 30 31 33 34 36 37 39 41 42 44 45 46 48 49 51
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherBacklog"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherBacklog"}', value: 1 }]
  - name: DiskOnTwoNodes
    interval: 30s
    input_series:
      - series: 'csi_attacher_blind{resource="csinodes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="persistentvolumes"}'
        values: 0x25
      - series: 'csi_attacher_blind{resource="volumeattachments"}'
        values: 0x25
      - series: 'csi_attacher_driver_connected'
        values: 1x25
      - series: 'csi_attacher_driver_info{driver_name="d94d35523.csi.example.com"}'
        values: 1x25
      - series: 'csi_attacher_failing_nodes{others_succeed="false"}'
        values: 0x25
      - series: 'csi_attacher_failing_nodes{others_succeed="true"}'
        values: 0x25
      - series: 'csi_attacher_multi_attached_volumes'
        values: 0 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1
      - series: 'csi_attacher_oldest_pending_info{node_name="sa07bf867-bad-5",operation="attach",volume="sa07bf867-new-bad-5"}'
        values: 1 stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale stale
      - series: 'csi_attacher_oldest_pending_seconds{operation="attach"}'
        values: 2 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_oldest_pending_seconds{operation="detach"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="EarlierNodeID"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="Listed"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="MaybeMounted"}'
        values: 0x25
      - series: 'csi_attacher_orphans{kind="NeverAttached"}'
        values: 0x25
      - series: 'csi_attacher_pending_operations{operation="attach"}'
        values: 2 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
      - series: 'csi_attacher_pending_operations{operation="detach"}'
        values: 0x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d94d35523.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerGetCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d94d35523.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Controller/ControllerPublishVolume"}'
        values: 14 19 22 25 28 31 34 37 40 43 46 49 52 55 58 61 64 67 70 73 76 79 82 85 88 91
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d94d35523.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginCapabilities"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d94d35523.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/GetPluginInfo"}'
        values: 1x25
      - series: 'csi_sidecar_operations_seconds_count{driver_name="d94d35523.csi.example.com",grpc_status_code="OK",method_name="/csi.v1.Identity/Probe"}'
        values: 1x25
      - series: 'leader_election_master_status{name=""}'
        values: 1x25
      - series: 'workqueue_depth{name="csi-attacher-pv"}'
        values: 0x25
      - series: 'workqueue_depth{name="csi-attacher-va"}'
        values: 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherMultiAttached"}', value: 1 }]
      - expr: count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 750s
        exp_samples: [{ labels: '{alertname="CSIAttacherMultiAttached"}', value: 1 }]
