# The offer comes over a link that discovery has made, from a stranger. It must count once the application connects to that peer.
story seed=29036 peers=5 members=2 admins=2 replicas=0 readd-size=2 from-join=0 delay-ms=0 discovery=1 low-power=0 format=2 accounts=0 wary=3 rest-s=2 fan-out=2
c dials b
b makes-account
e links-to b
b is-cut-off
e unlinks b
e restarts-after-power-cut
d is-alone-with b
d links-to b
b founds in 2
c never-returns
