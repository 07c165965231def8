<?xml version="1.0" encoding="utf-8"?>
<testsuites name="kfuzz" time="0.183" tests="2" failures="1" errors="0" skipped="0">
  <testsuite name="kfuzz" timestamp="2026-12-26T01:50:10" time="0.183" tests="2" failures="1" errors="0" skipped="0">
    <properties>
      <property name="seed" value="2" />
    </properties>
    <testcase classname="kfuzz" name="the run is complete">
      <system-out>Fixed: my.add-9f13a0a5</system-out>
    </testcase>
    <testcase classname="my.add" name="model">
      <failure type="mismatch" message="1 new finding: 1 of 5 elements of y wrong">NEW mismatch: my.add on model
  since    2026-12-26
  needs    amount &gt; 0 and length &gt; 4, among cases where amount &lt;= 3; independent of 1 other knob and
           the data
  params   amount=1
  x        int8[1, 5] = 0 0 0 0 0
  error    1 of 5 elements of y wrong; off by one
           y[0, 4]: expected 1, got 0
  seen     in 11 cases, one of them case 4 of seed 1
  replay   kfuzz replay run/findings/my.add-71196827.json</failure>
      <system-out>100 checked, 22 failed, 0 refused
KNOWN (accepted) shape: my.add on model: Ticket 2</system-out>
    </testcase>
  </testsuite>
</testsuites>
