# The replica keeps one request for each bearer. It must not answer that it holds d's second, of another
# invitation, which would be lost when the exclusion closes the first.
story seed=1 peers=4 members=3 admins=1 replicas=1 readd-size=256 from-join=0 delay-ms=5 format=2
a invites 3
a hands-all-to e
d is-alone-with e
d joins-through e
a invites 1
a hands-all-to e
d joins-through e
a exclude c
a hands-all-to e
a hands-all-to b
