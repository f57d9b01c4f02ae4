<!-- Standard output carries the events, so KCL's own log goes to standard error. -->
<configuration>
  <appender name="err" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%d{HH:mm:ss.SSS} %level %logger{0} %msg%n%ex{3}</pattern></encoder>
  </appender>
  <logger name="software.amazon.kinesis.coordinator.assignment" level="INFO"/>
  <logger name="software.amazon.kinesis.coordinator.migration" level="INFO"/>
  <root level="WARN"><appender-ref ref="err"/></root>
</configuration>
