<?xml version="1.0" encoding="utf-8"?>
<testsuites name="kfuzz" time="0.664" tests="2" failures="1" errors="0">
  <testsuite name="kfuzz" timestamp="2027-01-01T00:30:21" time="0.664" tests="2" failures="1" errors="0" skipped="0">
    <properties>
      <property name="seed" value="2" />
    </properties>
    <testcase classname="kfuzz" name="the run is complete">
      <system-out>Cases refused: 0%.
Outputs that could not have shown a fault, being on the clamp or not judged: 7%.
Fixed: my.add-cedcab9a</system-out>
    </testcase>
    <testcase classname="my.add" name="model">
      <failure type="mismatch" message="1 new finding: 1 of 5 elements of y wrong; off by one">NEW mismatch: my.add on model
  since    2027-01-01
  needs    length &gt; 4 and amount == 1; independent of 2 other knobs and the data
  checked  20 of 20 fresh cases that meet it failed, and 0 of 16 just outside it
  params   amount=1
  x        int8[1, 5] = 0 0 0 0 0
  error    1 of 5 elements of y wrong; off by one
           y[0, 4]: expected 1, got 0
  seen     in 21 cases, one of them case 14 of seed 1
  replay   kfuzz replay run/findings/my.add-273d3a19.json</failure>
      <system-out>200 checked, 41 failed, 0 refused
Cases refused: 0%.
Outputs that could not have shown a fault, being on the clamp or not judged: 7%.
KNOWN (accepted) shape: my.add on model: Ticket 2</system-out>
    </testcase>
  </testsuite>
</testsuites>
