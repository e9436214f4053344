# unfinished: b's call has returned, but it has removed a device without the phrase that it was given
story seed=1639 peers=6 members=3 admins=3 replicas=0 readd-size=256 from-join=0 delay-ms=5 discovery=1 low-power=0 format=2 accounts=1 wary=0 rest-s=2
f dials c
f links-to a
c remove-device a
b links-to f
b unlinks-with-phrase a
