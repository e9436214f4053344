# b's message was turned away while b was out. Adding b again must have it judged afresh, although
# the roster is changed by a's own entry, and b sends nothing more.
story seed=3172 peers=3 members=2 admins=2 replicas=0 readd-size=1 from-join=1 delay-ms=50
b dials a
c dials a
b publish
a exclude b
a waits 200
c restarts-after-power-cut
a add b
