package obsdk.spark;

import obsdk.Json;
import org.apache.spark.executor.ShuffleReadMetrics;
import org.apache.spark.executor.ShuffleWriteMetrics;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.SparkListenerTaskStart;
import org.apache.spark.scheduler.TaskInfo;

/**
 * A task's start and successful end, with those fields of an event log that obsdk reads. Spark's own writer gives three
 * times as much, and for these two events that was the capture's main cost.
 */
final class TaskEvents {
    private TaskEvents() {}

    static String start(SparkListenerTaskStart start) {
        return opening("SparkListenerTaskStart", start.stageId(), start.stageAttemptId(), start.taskInfo(), 0) + "}";
    }

    static String success(SparkListenerTaskEnd end) {
        TaskInfo task = end.taskInfo();
        return opening("SparkListenerTaskEnd", end.stageId(), end.stageAttemptId(), task, task.finishTime())
                + ",\"Task End Reason\":{\"Reason\":\"Success\"}"
                + ",\"Task Executor Metrics\":{\"JVMHeapMemory\":"
                + end.taskExecutorMetrics().getMetricValue("JVMHeapMemory")
                + "},\"Task Metrics\":" + metrics(end.taskMetrics()) + "}";
    }

    private static String opening(String event, int stage, int stageAttempt, TaskInfo task, long finishTime) {
        return "{\"Event\":\"" + event + "\",\"Stage ID\":" + stage + ",\"Stage Attempt ID\":" + stageAttempt
                + ",\"Task Info\":{\"Task ID\":" + task.taskId()
                + ",\"Index\":" + task.index()
                + ",\"Attempt\":" + task.attemptNumber()
                + ",\"Partition ID\":" + task.partitionId()
                + ",\"Launch Time\":" + task.launchTime()
                + ",\"Executor ID\":" + Json.text(task.executorId())
                + ",\"Host\":" + Json.text(task.host())
                + ",\"Locality\":\"" + task.taskLocality()
                + "\",\"Speculative\":" + task.speculative()
                + ",\"Finish Time\":" + finishTime + "}";
    }

    private static String metrics(TaskMetrics task) {
        ShuffleReadMetrics read = task.shuffleReadMetrics();
        ShuffleWriteMetrics written = task.shuffleWriteMetrics();
        return "{\"Executor Deserialize Time\":" + task.executorDeserializeTime()
                + ",\"Executor Run Time\":" + task.executorRunTime()
                + ",\"Executor CPU Time\":" + task.executorCpuTime()
                + ",\"Peak Execution Memory\":" + task.peakExecutionMemory()
                + ",\"Result Size\":" + task.resultSize()
                + ",\"JVM GC Time\":" + task.jvmGCTime()
                + ",\"Result Serialization Time\":" + task.resultSerializationTime()
                + ",\"Memory Bytes Spilled\":" + task.memoryBytesSpilled()
                + ",\"Disk Bytes Spilled\":" + task.diskBytesSpilled()
                + ",\"Shuffle Read Metrics\":{\"Fetch Wait Time\":" + read.fetchWaitTime()
                + ",\"Remote Bytes Read\":" + read.remoteBytesRead()
                + ",\"Local Bytes Read\":" + read.localBytesRead()
                + ",\"Total Records Read\":" + read.recordsRead()
                + "},\"Shuffle Write Metrics\":{\"Shuffle Bytes Written\":" + written.bytesWritten()
                + ",\"Shuffle Write Time\":" + written.writeTime()
                + ",\"Shuffle Records Written\":" + written.recordsWritten()
                + "},\"Input Metrics\":{\"Bytes Read\":" + task.inputMetrics().bytesRead()
                + ",\"Records Read\":" + task.inputMetrics().recordsRead()
                + "},\"Output Metrics\":{\"Bytes Written\":" + task.outputMetrics().bytesWritten()
                + ",\"Records Written\":" + task.outputMetrics().recordsWritten() + "}}";
    }
}
