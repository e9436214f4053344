# a seats c in a group after c has removed it. c must take the group from b, in order to remove a there.
story seed=1 readd-size=256 from-join=0 delay-ms=5 format=2 peers=3 members=2 admins=1 replicas=0 accounts=1 wary=1
c links-to a
a is-cut-off
c unlinks a
a founds in 2
a add b in 2
a hands-all-to b in 2
a never-returns
