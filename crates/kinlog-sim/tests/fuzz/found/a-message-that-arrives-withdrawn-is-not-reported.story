# The message that one cut names, and another leaves out, comes to b after both exclusions.
story seed=21994 peers=3 members=3 admins=3 replicas=0 readd-size=256 from-join=0 delay-ms=50 discovery=0 low-power=0 format=2 accounts=0 wary=0 rest-s=2
b backs-up
b publish
b hands-all-to a
b restores
a exclude b
b publish
c exclude b
a hands-all-to c
c hands-all-to b
